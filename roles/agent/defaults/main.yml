---
agent_software: []
