"""What may be sent: pure functions that make a request from turns, and check or mend anyone's.

`rules` lists what the API refuses. One pass, in `mender`, applies them all: where a rule is
broken, it notes the problem and makes the change in the same place. To check a request is to
keep the problems, and to repair it is to keep the result. `replayer` leads stored turns
through the same pass.
"""
