"""What a GPU asks of the algorithms, checked without one."""
