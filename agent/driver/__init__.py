"""The load driver. It runs in GuideLLM's environment, and measures one point for each job that the controller files."""
