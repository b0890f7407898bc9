"""``--report``: one page of HTML, with no script and nothing to fetch."""
