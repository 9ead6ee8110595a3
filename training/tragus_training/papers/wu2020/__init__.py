"""Wu, Liu, Yang and Ding (2020): the multiscale dilated CNN, its baselines and its experiments."""
