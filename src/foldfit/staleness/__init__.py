"""Whether a model still suits new rows.

reference   what a model keeps to compare them with
drift       which columns are distributed otherwise
verdict     whether the errors are worse
clustering  how much less rows tell when they come in groups or in time
"""
