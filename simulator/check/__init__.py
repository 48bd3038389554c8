"""Whether the objects do what their authors meant. It judges objects, and walks no rules."""
