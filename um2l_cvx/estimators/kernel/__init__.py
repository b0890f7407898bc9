"""Support vector machines that learn their kernel."""
