"""Each module has a function `findings(scope)`, which `engine.FAMILIES` lists."""
