"""`weber-mi priors`: does a small model's code follow the distribution that it was trained on?"""
