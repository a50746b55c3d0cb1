"""Rankings, shortlists and recommendations, as data. The report puts them into words."""
