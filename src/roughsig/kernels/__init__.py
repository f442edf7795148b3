"""The signature kernel: its settings, planner, cell rules and drivers."""
