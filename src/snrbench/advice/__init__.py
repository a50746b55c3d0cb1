"""Rankings of the measured choices, as data. The report puts them into words."""
