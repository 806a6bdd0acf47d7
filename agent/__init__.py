"""Programs that outlive an Ansible task on a host. They travel there in one zip file, with `plugins/module_utils`."""
