# An image that serves a Node server on port 8000. Put your own server's package and command in place of this one's.
# It copies the gateway from the image tidegate:0.1.0, which docs/install.md shows how to get.
#
#   docker build -t mcp-everything:1 docs/deploy/node
#   docker run --rm -p 127.0.0.1:8000:8000 --memory 512m mcp-everything:1

FROM node:22-slim
COPY --from=tidegate:0.1.0 /tidegate /usr/local/bin/tidegate

# With `npx -y` in its place, each child would start npm first, and each new container would download the server.
RUN npm install --global @modelcontextprotocol/server-everything@2026.8.31 && npm cache clean --force

# The base image's user `node`. Kubernetes can tell only from a number that it is not root.
USER 1000:1000
EXPOSE 8000
# With another --port, or with TLS, change this URL too.
HEALTHCHECK CMD ["tidegate", "--probe", "http://localhost:8000/healthz"]
# Arguments after the image's name are added as further flags.
ENTRYPOINT ["tidegate", "--stdio", "mcp-server-everything", "--outputTransport", "streamableHttp", "--stateful", \
    "--healthEndpoint", "/healthz"]
