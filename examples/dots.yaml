# Dots on eight 80 GB Hopper GPUs, with its audio encoder on the first. This has not been run.
models:
  dots:
    source: dots-studio/dots3-note-prev-fp8
    device: cuda
    tensor_parallel: 8
    context: 32768
    roles:
      encoder: {memory_gb: 4}
      decoder: {memory_gb: 70}
