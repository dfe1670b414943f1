# For Compose, whose DNS server returns the address of every replica of a service.
global: {scrape_interval: 15s, evaluation_interval: 15s}
rule_files: [alerts.yml]
scrape_configs:
  - job_name: voxfleet-gateway
    dns_sd_configs:
      - {names: [gateway], type: A, port: 8000, refresh_interval: 15s}
  - job_name: voxfleet-worker
    dns_sd_configs:
      - {names: [encoder, decoder, speech-tokens, vocoder], type: A, port: 8001, refresh_interval: 15s}
