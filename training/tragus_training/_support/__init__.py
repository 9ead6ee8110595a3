"""Process setup and parallelism for long numerical jobs."""
