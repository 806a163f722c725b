"""The one train loop, and what it needs: processes, checkpoints and reports."""
