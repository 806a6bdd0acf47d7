---
agent_software: []
agent_environment: {}
