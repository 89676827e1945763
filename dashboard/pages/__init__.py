"""Views, forms and what they show."""
