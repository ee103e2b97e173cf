"""What a whole run showed: the summary in the terminal, and the HTML page."""
