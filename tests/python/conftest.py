import os

# Verifies the graph after every pass and poisons dead memory, here and in the commands that run.
os.environ["TAUT_CHECK"] = "1"
