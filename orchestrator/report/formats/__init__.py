"""Writing tables as text, LaTeX and a web page."""
