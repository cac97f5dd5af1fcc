"""Who may use the server: keys, the file that names them, tokens, and the origins of web pages."""
