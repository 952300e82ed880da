"""The number line: is there a learned code for magnitude, and on which scale is it?"""
