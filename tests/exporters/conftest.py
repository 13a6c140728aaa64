import os

# Verifies the graph after every pass and poisons dead memory.
os.environ["TAUT_CHECK"] = "1"
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
