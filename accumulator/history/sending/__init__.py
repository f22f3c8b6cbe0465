"""What may be sent: pure functions that make `messages` from turns, and check anyone's."""
