name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - { arch: amd64, runner: ubuntu-24.04, parts: wheels image chart krew sbom, keep: "dist/*cgwatch*" }
          - { arch: arm64, runner: ubuntu-24.04-arm, parts: wheels image, keep: "dist/*aarch64*" }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make release
        env:
          PARTS: ${{ matrix.parts }}
          BUILDER: docker
          RELEASE_TAG: ${{ github.ref_name }}
          RELEASE_URL: ${{ github.server_url }}/${{ github.repository }}/releases/download/${{ github.ref_name }}
      - name: Try the wheel and the image
        run: |
          pip install --require-hashes --requirement requirements/runtime.txt
          pip install --no-index dist/*manylinux*.whl
          python -c 'import cgwatch.kernel.native'
          docker run --rm "cgwatch:${GITHUB_REF_NAME#v}" demo
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: ${{ matrix.keep }}
          if-no-files-found: error

  draft:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Attach everything to a draft, which a person publishes
        run: |
          sha256sum -- *cgwatch* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes ./*
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
