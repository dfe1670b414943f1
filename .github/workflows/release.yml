# A tag such as v0.1.0 publishes the images to the repository's GitHub registry, then the wheel.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  wheel:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/setup-python@v6
        with: {python-version: "3.12"}
      - run: pip wheel --no-deps --wheel-dir dist .
      - name: Check that the tag is the package's version
        run: |
          ls dist/voxfleet-"${GITHUB_REF_NAME#v}"-*.whl ||
            { echo "::error::pyproject.toml's version is not $GITHUB_REF_NAME"; exit 1; }
      - name: Check that the wheel installs and starts
        run: pip install --constraint constraints.txt dist/*.whl && voxfleet --help
      - run: cp constraints.txt dist/
      - uses: actions/upload-artifact@v4
        with: {name: dist, path: dist/, if-no-files-found: error}

  images:
    needs: wheel
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write
    strategy:
      matrix:
        include:
          - {image: gateway, platforms: "linux/amd64,linux/arm64"}
          - {image: worker-cpu, platforms: "linux/amd64,linux/arm64"}
          - {image: worker-gpu, platforms: linux/amd64} # CTranslate2 has no CUDA on arm64.
    steps:
      - name: Make room for vLLM's image
        if: matrix.image == 'worker-gpu'
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android /usr/local/.ghcup /opt/hostedtoolcache
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - id: metadata
        uses: docker/metadata-action@v5
        with:
          images: ghcr.io/${{ github.repository_owner }}/voxfleet-${{ matrix.image }}
          tags: type=pep440,pattern={{version}}
      - uses: docker/build-push-action@v6
        with:
          context: .
          file: deploy/${{ matrix.image }}.Dockerfile
          platforms: ${{ matrix.platforms }}
          tags: ${{ steps.metadata.outputs.tags }}
          labels: ${{ steps.metadata.outputs.labels }}
          push: true

  release:
    needs: images
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with: {name: dist, path: dist/}
      - run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
