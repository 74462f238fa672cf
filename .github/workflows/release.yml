# Publishes a tag such as v0.1.0 to GitHub, its container registry, npm and PyPI. It needs an environment named
# `release` with the secret NPM_TOKEN, and this workflow as a trusted publisher on PyPI.
name: Release

on:
  push:
    tags: ['v*']

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    container:
      # The compiler's version is part of what makes the bytes repeatable.
      image: rust:1.95.0-trixie
      # The images are checked in namespaces of their own.
      options: --privileged
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - name: Compare the tag with the version
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: make test check-install check-edge check-reproducible
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: target/dist
          if-no-files-found: error

  # One job for each place, so that a failed one can be run again alone.
  publish:
    needs: build
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      contents: write
      packages: write
      id-token: write
    strategy:
      fail-fast: false
      matrix:
        place: [github, image, npm, pypi]
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
      - run: sha256sum --check SHA256SUMS

      - if: matrix.place == 'github'
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes ./*

      - if: matrix.place == 'image'
        env:
          TOKEN: ${{ github.token }}
        run: |
          version=${GITHUB_REF_NAME#v}
          skopeo login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          for tag in "$version" latest; do
            skopeo copy --all --preserve-digests "oci-archive:tidegate-$version-oci.tar" \
              "docker://ghcr.io/${GITHUB_REPOSITORY,,}:$tag"
          done

      - if: matrix.place == 'npm'
        uses: actions/setup-node@v4
        with:
          node-version: 22
          registry-url: https://registry.npmjs.org
      - if: matrix.place == 'npm'
        env:
          NODE_AUTH_TOKEN: ${{ secrets.NPM_TOKEN }}
        # The launcher goes last, so that it never names a binary that is not there yet.
        run: |
          for package in ./tidegate-linux-*.tgz "./tidegate-${GITHUB_REF_NAME#v}.tgz"; do
            npm publish "$package"
          done

      - if: matrix.place == 'pypi'
        run: mkdir dist && mv ./*.whl dist
      - if: matrix.place == 'pypi'
        uses: pypa/gh-action-pypi-publish@release/v1
