run: {name: quiz, replicas: 1}
evaluation: {task: arithmetic}
processor: {lambda_arn: "arn:aws:lambda:us-west-2:123456789012:function:mark"}
