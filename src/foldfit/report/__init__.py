"""What people read: `wording` for the terminal and the page, `plots` and `pages` for the page."""
