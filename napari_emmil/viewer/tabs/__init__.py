"""The panel's tabs. Each shows the session, and none reads another."""
