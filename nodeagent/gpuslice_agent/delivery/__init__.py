"""From a ticket to a container's variables, device nodes and mounts."""
