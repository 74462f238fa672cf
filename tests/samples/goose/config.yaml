GOOSE_MODE: auto
extensions:
  cellar:
    bundled: true
    enabled: true
    name: cellar
    type: builtin
  orchard:
    args: [--plot, north field]
    available_tools:
    - describe
    bundled: null
    cmd: orchard-mcp
    enabled: true
    env_keys: []
    envs:
      VARIETY: Pâte d'or
    name: Orchard
    timeout: 300
    type: stdio
  weather:
    available_tools: []
    enabled: true
    env_keys:
    - WEATHER_KEY
    envs:
      SECOND_NAME: ${WEATHER_KEY}
    headers:
      X-Key: $SECOND_NAME
    name: Weather
    type: streamable_http
    uri: ${WEATHER_URL}
