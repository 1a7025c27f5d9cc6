"""Variable importance, explanations, proximities and single trees."""
