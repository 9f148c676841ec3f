"""Multi-step workflows: job files, run reports and the demo."""
