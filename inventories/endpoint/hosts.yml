---
# A server that already runs. No engine is installed, and the results are labelled as unverified placement.
dut:
  hosts:
    localhost: # where the load comes from
      ansible_connection: local
      ansible_python_interpreter: "{{ ansible_playbook_python }}"
  vars:
    cpubench_endpoint: http://127.0.0.1:8000
    cpubench_model: Qwen/Qwen2.5-3B-Instruct # the name that it serves
    cpubench_runtime: native # GuideLLM in a venv
    # cpubench_tokenizer: Qwen/Qwen2.5-3B-Instruct # if that name is no hub id
    # cpubench_api_key: "{{ lookup('env', 'OPENAI_API_KEY') }}"
