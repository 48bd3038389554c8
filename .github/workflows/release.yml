# Builds the image for a tag such as v0.1.0, pushes it and signs it. This has never been run.
# It needs the variable IMAGE (REGISTRY/OWNER/NAME), and the secrets REGISTRY_USER and
# REGISTRY_PASSWORD. Without those two, it logs in as the workflow, which suits GitHub's registry.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
      # The signature is keyless: it names this workflow and the tag.
      id-token: write
    env:
      IMAGE: ${{ vars.IMAGE }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Check the image's name and the tag
        run: |
          : "${IMAGE:?set the repository variable IMAGE}"
          version=$(python3 -c 'import proxy; print(proxy.__version__)')
          if [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "::error::the tag is $GITHUB_REF_NAME, but the version is $version"
            exit 1
          fi
          echo "VERSION=$version" >> "$GITHUB_ENV"
          echo "REGISTRY=${IMAGE%%/*}" >> "$GITHUB_ENV"
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: sigstore/cosign-installer@v3
      - uses: docker/login-action@v3
        with:
          registry: ${{ env.REGISTRY }}
          username: ${{ secrets.REGISTRY_USER || github.actor }}
          password: ${{ secrets.REGISTRY_PASSWORD || github.token }}
      # By digest alone: the version's tag must never name an image that is untried or unsigned.
      - id: build
        uses: docker/build-push-action@v6
        with:
          context: .
          platforms: linux/amd64,linux/arm64
          outputs: type=image,name=${{ env.IMAGE }},push-by-digest=true,name-canonical=true,push=true
          provenance: mode=max
          sbom: true
          labels: |
            org.opencontainers.image.source=${{ github.server_url }}/${{ github.repository }}
            org.opencontainers.image.revision=${{ github.sha }}
            org.opencontainers.image.version=${{ env.VERSION }}
      - name: Try, sign and tag it
        env:
          BUILT: ${{ env.IMAGE }}@${{ steps.build.outputs.digest }}
        run: |
          for platform in linux/amd64 linux/arm64; do
            docker run --rm --platform "$platform" "$BUILT" --version
            docker run --rm --platform "$platform" --entrypoint kube-proxy-sim "$BUILT" doctor --help
            # Docker keeps only one platform's image under a digest.
            docker image rm "$BUILT"
          done
          cosign sign --yes --recursive "$BUILT"
          cosign verify "$BUILT" \
            --certificate-identity "$GITHUB_SERVER_URL/$GITHUB_WORKFLOW_REF" \
            --certificate-oidc-issuer https://token.actions.githubusercontent.com
          docker buildx imagetools create --tag "$IMAGE:$VERSION" "$BUILT"
