"""An OpenAI-compatible server: `wire` reads and writes, `workers` run the policy, and `app` joins them."""
