name: Farm
version: 0.0.1
schema: v1
mcpServers:
  - name: orchard
    command: ${workspaceFolder}/bin/orchard-mcp
    args:
      - --plot
      - ${{ secrets.PLOT }} field
    env:
      VARIETY: Pâte d'or
  - name: weather
    type: streamable-http
    url: ${{ secrets.WEATHER_URL }}
    requestOptions:
      headers:
        X-Key: ${{ secrets.WEATHER_KEY }}
  - uses: farm/cellar
