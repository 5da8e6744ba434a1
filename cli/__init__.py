"""The command line. Commands hold no logic, and import what they need only when they run."""
