"""Labels, concept training and scoring, and weight tuning."""
