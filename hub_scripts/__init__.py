"""The `octobert` command. These files parse arguments and print; they import torch only to run."""
