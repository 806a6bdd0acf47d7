---
guidellm_environment: {}
