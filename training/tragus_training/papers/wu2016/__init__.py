"""Wu, Talagala, Zhang and Abhayapala (2016): 3-D localization with features selected by mutual information."""
