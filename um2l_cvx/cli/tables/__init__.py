"""Tables in any format, and the roles of their columns. A command imports these once it runs."""
