"""Each family has a function `findings(scope)`, which `engine.FAMILIES` lists."""
