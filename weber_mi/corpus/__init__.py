"""`weber-mi corpus`: how often does text mention each integer?"""
