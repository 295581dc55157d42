"""fusewire.explain(), and its report as text, a page, a Graphviz file and an FX module."""
