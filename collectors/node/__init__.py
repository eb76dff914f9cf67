"""What runs on GPU hosts. It needs only the standard library and nvidia-ml-py."""
