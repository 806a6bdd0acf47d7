---
server_software: []
server_models: []
server_hf_token: ""
server_environment: {}
