"""Open-loop replay of an arm's joint logs, and system identification of its servos."""
