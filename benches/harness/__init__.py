"""What the benchmark and the soak share: a sandbox, gateways, clients, load and tables."""
